public_headers += [
  'nn/batch_norm.h',
  'nn/layers.h',
  'nn/models.h',
  'nn/module.h',
  'nn/sequential.h',
]

sources += files(
  'batch_norm.cpp',
  'layers.cpp',
  'models.cpp',
  'module.cpp',
  'normalize.cpp',
  'sequential.cpp',
)
