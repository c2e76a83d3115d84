public_headers += [
  'dist/collectives.h',
  'dist/group.h',
]

sources += files(
  'agreement.cpp',
  'collectives.cpp',
  'communicator.cpp',
  'group.cpp',
  'launch.cpp',
  'mesh.cpp',
  'reducer.cpp',
)
