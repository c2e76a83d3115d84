sources += files(
  'element_types.cpp',
)

light_sources += files(
  'checkpoint.cpp',
  'checkpoint_ranks.cpp',
  'csv.cpp',
  'events.cpp',
  'files.cpp',
  'hub.cpp',
  'hub_client.cpp',
  'npy.cpp',
  'safetensors.cpp',
  'text.cpp',
)

optional_sources += files(
  'http.cpp',
)
