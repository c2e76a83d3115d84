public_headers += [
  'optim/clipping.h',
  'optim/layerwise.h',
  'optim/local_sgd.h',
  'optim/moving_average.h',
  'optim/optimizer.h',
  'optim/schedules.h',
]

sources += files(
  'clipping.cpp',
  'elementwise.cpp',
  'layerwise.cpp',
  'moving_average.cpp',
  'optimizer.cpp',
  'schedules.cpp',
  'state.cpp',
)

light_sources += files(
  'anchor.cpp',
  'local_sgd.cpp',
  'rounds.cpp',
  'rounds_state.cpp',
)
