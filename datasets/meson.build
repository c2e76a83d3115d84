public_headers += [
  'datasets/augmentation.h',
  'datasets/dataset.h',
  'datasets/idx.h',
]

sources += files(
  'augmentation.cpp',
  'dataset.cpp',
  'idx.cpp',
)
