light_sources += {'losses': files(
  'barlow_twins.cpp',
  'characteristic_function.cpp',
  'clustering.cpp',
  'contrastive.cpp',
  'cross_entropy.cpp',
  'embeddings.cpp',
  'masked_modelling.cpp',
  'partition.cpp',
  'regression.cpp',
  'sigreg.cpp',
  'similarity.cpp',
  'vicreg.cpp',
)}
