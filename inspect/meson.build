generate = find_program('generate')
with_rules = [sources, '../tensor/kernels/unary.h']
foreach _, unit : light_sources
  with_rules += unit
endforeach
rules = custom_target('rules.h', output: 'rules.h', input: with_rules, capture: true, command: [generate, 'rules', '@INPUT@'])
viewer = custom_target(
  'viewer.h', output: 'viewer.h', capture: true, command: [generate, 'viewer', '@INPUT@'],
  input: files('viewer/page.html', 'viewer/page.css', 'viewer/replay.js', 'viewer/tape_view.js', 'viewer/step_panel.js', 'viewer/page.js'),
)

light_sources += {'inspect': [rules, viewer] + files(
  'explain/explain.cpp',
  'explain/expression.cpp',
  'explain/objective.cpp',
  'explain/one_loss.cpp',
  'explain/tangents.cpp',
  'graphviz.cpp',
  'observe_backward.cpp',
  'observe_forward.cpp',
  'recorder.cpp',
  'tape_log.cpp',
  'text.cpp',
  'verify/measurements.cpp',
  'verify/member_names.cpp',
  'verify/probe.cpp',
  'verify/tolerances.cpp',
  'verify/verify.cpp',
)}
