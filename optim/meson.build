light_sources += files(
  'clipping.cpp',
  'diloco/outer_model.cpp',
  'diloco/local_sgd.cpp',
  'diloco/rounds.cpp',
  'diloco/rounds_state.cpp',
  'elementwise.cpp',
  'layerwise.cpp',
  'moving_average.cpp',
  'optimizer.cpp',
  'replicas.cpp',
  'schedules.cpp',
  'state.cpp',
)
