public_headers += ['inspect/tape.h']

generate = find_program('generate')
light_sources += custom_target('rules.h', output: 'rules.h', input: [sources, light_sources, '../tensor/kernels/unary.h'], capture: true,
                               command: [generate, 'rules', '@INPUT@'])
light_sources += custom_target(
  'viewer.h', output: 'viewer.h', capture: true, command: [generate, 'viewer', '@INPUT@'],
  input: files('viewer/page.html', 'viewer/page.css', 'viewer/replay.js', 'viewer/lanes.js', 'viewer/story.js', 'viewer/page.js'),
)

light_sources += files(
  'buffers.cpp',
  'cursor.cpp',
  'explain.cpp',
  'expression.cpp',
  'graphviz.cpp',
  'json.cpp',
  'page.cpp',
  'pass_notes.cpp',
  'problem.cpp',
  'recorder.cpp',
  'tape_notes.cpp',
  'text.cpp',
  'transcript.cpp',
)
