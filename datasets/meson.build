sources += files(
  'augmentation.cpp',
  'image/colour.cpp',
  'image/cropping.cpp',
  'image/decoder.cpp',
  'image/png.cpp',
  'image/resample.cpp',
  'value_range.cpp',
)

light_sources += {'datasets': files(
  'centre_crops.cpp',
  'collection.cpp',
  'dataset.cpp',
  'formats/array_file.cpp',
  'formats/cifar.cpp',
  'formats/folder.cpp',
  'formats/idx.cpp',
  'formats/label_columns.cpp',
  'formats/label_file.cpp',
  'formats/listing.cpp',
  'image/formats.cpp',
  'image/jpeg.cpp',
  'images.cpp',
  'loader.cpp',
  'masks.cpp',
)}

optional_sources += files(
  'image/heic.cpp',
  'image/tiff.cpp',
  'image/webp.cpp',
)
