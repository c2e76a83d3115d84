public_headers += [
  'optim/clipping.h',
  'optim/layerwise.h',
  'optim/local_sgd.h',
  'optim/moving_average.h',
  'optim/optimizer.h',
  'optim/schedules.h',
]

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
  'schedules.cpp',
  'state.cpp',
)
