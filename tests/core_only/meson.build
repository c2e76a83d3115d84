# A backend with only the required entries, loaded in place of the CUDA one. It is never installed.
core_only = shared_module('weft-core-only', 'backend.cpp', include_directories: includes,
                          implicit_include_directories: false, build_by_default: false)
twins = executable('test-twins', 'twins_test.cpp', link_with: support, kwargs: test_options)
test_programs += [core_only, twins]

on_core_only = {
  'OMP_WAIT_POLICY': 'passive',
  'CUDA_VISIBLE_DEVICES': '0',
  'WEFT_CUDA_LIBRARY': core_only.full_path(),
  'WEFT_TEST_DEVICE': 'cuda',
}
test('twins', twins, env: on_core_only, suite: 'core-only', depends: [kernels, core_only])
foreach name : ['ops', 'nn', 'losses', 'optim', 'datasets']
  test(name + '-core-only', programs[name], env: on_core_only, suite: 'core-only',
       depends: [kernels, core_only], timeout: 900)
endforeach
