public_headers += [
  'io/safetensors.h',
]

sources += files(
  'files.cpp',
  'safetensors.cpp',
)
