public_headers += [
  'tensor/api.h',
  'tensor/device.h',
  'tensor/dtype.h',
  'tensor/error.h',
  'tensor/shape.h',
  'tensor/threads.h',
  'tensor/version.h',
]

sources += files(
  'allocator.cpp',
  'array.cpp',
  'backend.cpp',
  'compute.cpp',
  'device.cpp',
  'dtype.cpp',
  'shape.cpp',
  'threads.cpp',
  'version.cpp',
  'views.cpp',
)

kernel_exports = meson.current_source_dir() / 'exports.map'
subdir('cpu')
subdir('cuda')
