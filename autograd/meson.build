public_headers += [
  'autograd/backward.h',
  'autograd/check.h',
  'autograd/factories.h',
  'autograd/gradients.h',
  'autograd/named_tensors.h',
  'autograd/ops.h',
  'autograd/tensor.h',
]

sources += files(
  'backward.cpp',
  'check.cpp',
  'factories.cpp',
  'gradients.cpp',
  'named_tensors.cpp',
  'ops/arithmetic.cpp',
  'ops/convolution.cpp',
  'ops/functions.cpp',
  'ops/indexing.cpp',
  'ops/matmul.cpp',
  'ops/reductions.cpp',
  'ops/views.cpp',
  'reduce.cpp',
  'tape.cpp',
  'tensor.cpp',
  'variable.cpp',
)
