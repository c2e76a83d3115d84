kernel_sources = files(
  'augment.cpp',
  'cpu_backend.cpp',
  'eigen_convolve.cpp',
  'eigen_multiply.cpp',
  'elementwise.cpp',
  'indexing.cpp',
  'normalize.cpp',
  'order.cpp',
  'reduce.cpp',
  'rows.cpp',
  'standardize.cpp',
  'update.cpp',
  'waves.cpp',
  'windows.cpp',
)
if onednn.found()
  kernel_sources += files('onednn.cpp')
endif

# tensor/backend.cpp chooses among these at run time.
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  tiles = files('tiles_convolve.cpp', 'tiles_multiply.cpp', 'tiles_winograd.cpp')
  instruction_sets = {
    'baseline': {},
    'avx2': {'sources': tiles, 'flags': avx2},
    'avx512': {
      'sources': tiles,
      'flags': avx2 + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl'] +
        # GCC 12 warns of the undefined vectors in its own AVX-512 headers.
        cpp.get_supported_arguments('-Wno-maybe-uninitialized', '-Wno-uninitialized'),
    },
  }
  native_set = 'baseline'
  foreach set : [['avx2', '__AVX2__ && __FMA__'], ['avx512', '__AVX512DQ__ && __AVX512BW__ && __AVX512VL__']]
    if cpp.compiles('#if !(@0@)\n#error\n#endif'.format(set[1]), args: '-march=native')
      native_set = set[0]
    endif
  endforeach
else
  native_set = host_machine.cpu_family() == 'aarch64' ? 'neon' : 'baseline'
  instruction_sets = {native_set: {}}
endif

# These let loops vectorise. None of them drops NaN or infinity, or reorders a sum.
kernel_flags = ['-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast', '-fwrapv']
kernel_flags += ['-DEIGEN_DONT_PARALLELIZE', '-DEIGEN_MPL2_ONLY']

