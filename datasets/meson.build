public_headers += [
  'datasets/augmentation.h',
  'datasets/collection.h',
  'datasets/dataset.h',
  'datasets/idx.h',
  'datasets/images.h',
  'datasets/loader.h',
]

sources += files(
  'augmentation.cpp',
  'colour.cpp',
  'cutting.cpp',
  'decoder.cpp',
  'png.cpp',
  'resample.cpp',
  'value_range.cpp',
)

light_sources += files(
  'array_file.cpp',
  'centre_crops.cpp',
  'cifar.cpp',
  'collection.cpp',
  'dataset.cpp',
  'folder.cpp',
  'idx.cpp',
  'images.cpp',
  'jpeg.cpp',
  'label_columns.cpp',
  'label_file.cpp',
  'listing.cpp',
  'loader.cpp',
  'workers.cpp',
)
