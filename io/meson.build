sources += files(
  'element_types.cpp',
)

light_sources += files(
  'checkpoint.cpp',
  'checkpoint_ranks.cpp',
  'csv.cpp',
  'events.cpp',
  'files.cpp',
  'npy.cpp',
  'safetensors.cpp',
  'text.cpp',
)

optional_sources += files(
  'hub.cpp',
)
