light_sources += files(
  'barlow_twins.cpp',
  'characteristic_function.cpp',
  'clustering.cpp',
  'contrastive.cpp',
  'cross_entropy.cpp',
  'embeddings.cpp',
  'partition.cpp',
  'regression.cpp',
  'sigreg.cpp',
  'similarity.cpp',
  'vicreg.cpp',
)
