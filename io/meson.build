public_headers += [
  'io/checkpoint.h',
  'io/events.h',
  'io/npy.h',
  'io/safetensors.h',
]

sources += files(
  'checkpoint.cpp',
  'csv.cpp',
  'elements.cpp',
  'events.cpp',
  'files.cpp',
  'npy.cpp',
  'safetensors.cpp',
  'text.cpp',
)
