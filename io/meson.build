public_headers += [
  'io/checkpoint.h',
  'io/events.h',
  'io/npy.h',
  'io/safetensors.h',
]

sources += files(
  'element_types.cpp',
)

light_sources += files(
  'checkpoint.cpp',
  'csv.cpp',
  'events.cpp',
  'files.cpp',
  'npy.cpp',
  'safetensors.cpp',
  'text.cpp',
)
