# The CUDA backend's own sources, over stand-ins for NVIDIA's libraries. It is never installed.
# As with doctest, a build that asks for the tests does not look first.
if wanted.auto() and not cpp.has_header('boost/context/fiber.hpp')
  subdir_done()
endif

stand_ins = files('cublas.cpp', 'cublas_lt.cpp', 'loader.cpp', 'memory.cpp', 'runtime.cpp', 'streams.cpp', 'threads.cpp')
foreach name : cuda_extras
  stand_ins += name == 'cudnn' ? files('cudnn.cpp', 'cudnn_graph.cpp') : files('nccl.cpp')
endforeach

# Meson would hand a .cu file to nvcc, so each gets a .cpp that includes it.
emulated_kernels = []
foreach name : cuda_kernel_names
  emulated_kernels += configure_file(input: 'kernel.cpp.in', output: name + '_kernels.cpp', configuration: {'name': name})
endforeach

emulated_device = shared_library(
  'weft-emulated', cuda_sources, stand_ins, emulated_kernels,
  include_directories: [includes, cuda_includes],
  implicit_include_directories: false,
  cpp_args: ['-fwrapv', '-Wno-unknown-pragmas'],
  link_args: ['-lboost_context', '-Wl,--wrap=dlopen'],
  dependencies: [cuda_headers, dl, fmt, threads],
  override_options: ['optimization=1', 'b_lundef=false'],
  build_rpath: ':'.join(cuda_run_path),  # for the fault "real libraries"
  build_by_default: false,
)

# These need the stand-in for NCCL.
if 'nccl' in cuda_extras
  own_tests = executable('test-emulated', 'backend_test.cpp', 'libraries_test.cpp', 'stand_ins_test.cpp',
                         link_with: [support, emulated_device],
                         kwargs: test_options + {'dependencies': test_options['dependencies'] + cuda_headers})
  test_programs += own_tests
endif

emulating = on_gpu + {'WEFT_CUDA_LIBRARY': emulated_device.full_path(), 'WEFT_EXPECT_KERNELS': 'emulated', 'CUDA_VISIBLE_DEVICES': '0,1,2,3'}
runs = {
  # With the cache, streams run late and blocks are reused. Without it, every overrun shows.
  'emulated': [emulating, gpu_suites],
  'emulated-exact': [emulating + {'WEFT_MEMORY_CACHE': '0'}, ['cuda', 'tensor', 'ops', 'nn', 'losses', 'datasets']],
  'emulated-im2col': [emulating + {'WEFT_CUDA_ENGINE': 'im2col'}, ['tensor']],
  'emulated-shared': [emulating + {'WEFT_EMULATED_DEVICES': '1'}, ['dist', 'splits']],
}
backends = [kernels, cuda_backend, emulated_device, weft_command]
foreach label, run : runs
  foreach name : run[1]
    test(name + '-' + label, programs[name], env: run[0], suite: 'emulated-device', depends: backends, timeout: 1800)
  endforeach
endforeach
if 'nccl' in cuda_extras
  test('emulated', own_tests, env: emulating, suite: 'emulated-device', depends: backends, timeout: 1800)
endif
