public_headers += [
  'losses/barlow_twins.h',
  'losses/clustering.h',
  'losses/contrastive.h',
  'losses/cross_entropy.h',
  'losses/regression.h',
  'losses/sigreg.h',
  'losses/similarity.h',
  'losses/vicreg.h',
]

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
