kernel_sources = files(
  'cpu_backend.cpp',
  'elementwise.cpp',
  'fft.cpp',
  'fused/augment.cpp',
  'fused/batch_norm.cpp',
  'fused/characteristic_function.cpp',
  'fused/grid_sample.cpp',
  'fused/group_norm.cpp',
  'fused/layer_norm.cpp',
  'fused/lstm.cpp',
  'fused/max_pool.cpp',
  'fused/optimizers.cpp',
  'gemm/eigen.cpp',
  'indexing.cpp',
  'reduce.cpp',
  'scan_sort.cpp',
  'thread_pool.cpp',
  'windows.cpp',
)
if onednn.found()
  kernel_sources += files('gemm/onednn.cpp')
endif

# tensor/runtime/devices.cpp chooses among these at run time.
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  gemm = files('gemm/attention.cpp', 'gemm/direct_conv.cpp', 'gemm/implicit.cpp', 'gemm/implicit_transposed.cpp',
               'gemm/matmul.cpp', 'gemm/microkernel.cpp', 'gemm/winograd_conv.cpp')
  instruction_sets = {
    # No vector crosses the library's boundary, so it does not matter how one would be passed.
    'baseline': {'flags': ['-Wno-psabi']},
    'avx2': {'sources': gemm, 'flags': avx2},
    'avx512': {
      'sources': gemm,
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
