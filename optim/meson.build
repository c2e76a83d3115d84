public_headers += [
  'optim/clipping.h',
  'optim/optimizer.h',
  'optim/schedules.h',
]

sources += files(
  'clipping.cpp',
  'optimizer.cpp',
  'schedules.cpp',
)
