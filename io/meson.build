sources += files(
  'element_types.cpp',
)

light_sources += {'io': files(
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
)}

optional_sources += files(
  'http.cpp',
)

if optional['onnx'].found()
  light_sources += {'onnx': files('onnx/forms.cpp', 'onnx/save.cpp', 'onnx/traced_op.cpp')}
  optional_sources += files('onnx/writer.cpp')
else
  optional_sources += files('onnx/unavailable.cpp')
endif
