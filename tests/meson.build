# doctest is one header, with no pkg-config file. Meson remembers that a header was missing even
# after it is installed, so a build that asks for the tests does not look first.
wanted = get_option('tests')
if wanted.disabled() or (wanted.auto() and not cpp.has_header('doctest/doctest.h'))
  subdir_done()
endif

sanitize = get_option('b_sanitize') == 'none' ? '' : '-fsanitize=' + get_option('b_sanitize')
test_options = {
  'dependencies': [weft_dep, eigen, fmt, jpeg, json, threads, toml, zlib],
  'cpp_args': [
    '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
    '-Wno-unused-result',  # many calls are made for their errors
    '-DWEFT_COMPILER="@0@ @1@"'.format(' '.join(cpp.cmd_array()), sanitize),
    '-DWEFT_SOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    '-DWEFT_COMMAND_FOLDER="@0@"'.format(meson.project_build_root() / 'tools'),
  ],
  'override_options': ['optimization=0'],  # the work is in the library, and these compile faster
  'implicit_include_directories': false,
  'build_by_default': false,
}
support = static_library('support', 'support/main.cpp', 'support/pictures.cpp', 'support/support.cpp', kwargs: test_options)

suites = {
  'tensor': ['array', 'kernels', 'products', 'random'],
  'autograd': ['edges', 'engine', 'errors', 'exchange', 'extending', 'precision', 'recompute', 'traps'],
  'ops': ['ops'],
  'dist': ['disagreement', 'layers', 'promise'],
  'splits': ['collectives', 'failure', 'memory', 'proof', 'property', 'shards'],
  'nn': ['batch_norm', 'layers', 'module'],
  'models': ['models'],
  'losses': ['losses', 'ssl'],
  'optim': ['layerwise', 'optim', 'state'],
  'rounds': ['rounds'],
  'io': ['checkpoint', 'foreign', 'safetensors'],
  'inspect': ['explain', 'lessons', 'recorder', 'viewer'],
  'datasets': ['augmentation', 'dataset', 'loader', 'precision'],
  'files': ['collection', 'images'],
  'fuzz': ['parsers'],
  'training': ['methods', 'report', 'resume', 'training'],
  'tools': ['docs', 'examples', 'train'],
  'commands': ['methods', 'setup', 'threads'],
  'launchers': ['late_name', 'machines', 'run'],
  'runs': ['images', 'inputs', 'outputs', 'resume'],
  'workers': ['command', 'faults'],
  'compatibility': ['names', 'stored'],
}
# These reach the kernels, so they also run on those that this machine would not choose.
kernel_suites = ['tensor', 'ops', 'nn', 'losses', 'optim', 'datasets']
other_kernels = {'eigen': {'WEFT_CPU_ENGINE': 'eigen', 'WEFT_EXPECT_KERNELS': 'by Eigen'}}
if onednn.found()
  other_kernels += {'onednn': {'WEFT_CPU_ENGINE': 'onednn', 'WEFT_EXPECT_KERNELS': 'by oneDNN'}}
endif
if host_machine.cpu_family() == 'x86_64'
  other_kernels += {'baseline': {'WEFT_CPU_ISA': 'baseline', 'WEFT_EXPECT_KERNELS': 'baseline'}}
endif

# Tests run side by side, so their threads must not spin. Only those that ask for a GPU may see one.
waiting = {'OMP_WAIT_POLICY': 'passive'}
on_cpu = waiting + {'CUDA_VISIBLE_DEVICES': ''}
if has_cuda
  suites += {'cuda': ['convolutions', 'device', 'kernels', 'train']}
endif

folders = {'ops': 'autograd', 'splits': 'dist', 'models': 'nn', 'files': 'datasets', 'runs': 'tools',
           'commands': 'tools', 'launchers': 'tools', 'rounds': 'optim'}
victim = executable('victim', 'workers/victim.cpp', export_dynamic: true, kwargs: test_options)
programs = {}
foreach name, stems : suites
  test_sources = name == 'fuzz' ? ['fuzz/parsers.cpp', '../tools/cli/config_file.cpp'] : []
  foreach stem : stems
    test_sources += folders.get(name, name) / stem + '_test.cpp'
  endforeach
  program = executable('test-' + name, test_sources, link_with: support, kwargs: test_options)
  programs += {name: program}
  if name != 'cuda'
    test(name, program, env: on_cpu, suite: name in kernel_suites ? 'kernels' : 'others',
         depends: [kernels, weft_command, examples, lessons, victim], timeout: 900)
  endif
  foreach label, settings : name in kernel_suites ? other_kernels : {}
    test(name + '-' + label, program, env: on_cpu + settings, suite: 'other-kernels',
         depends: kernels, timeout: 900)
  endforeach
endforeach

# A user's program, so it links against libweft itself, and keeps the functions that never run.
every_name = executable(
  'every-name', 'compatibility/every_name.cpp', 'compatibility/use_autograd.cpp', 'compatibility/use_nn.cpp',
  'compatibility/use_optim.cpp', 'compatibility/use_training.cpp',
  dependencies: [weft_dep, eigen], export_dynamic: true, override_options: ['optimization=0'], build_by_default: false,
  cpp_args: '-Wno-unused-result',
)
test('every-name', every_name, env: on_cpu, suite: 'others', depends: kernels)

test_programs = [
  victim,
  every_name,
  executable('make-stored-parts', 'compatibility/make_stored.cpp', dependencies: weft_dep, build_by_default: false),
  static_library('fuzzer', 'fuzz/fuzzer.cpp', kwargs: test_options),  # so that it is compiled and linted
  executable('logits', 'pretrained/logits.cpp', dependencies: weft_dep, build_by_default: false),
  executable('overlap', 'machines/overlap.cpp', dependencies: weft_dep, build_by_default: false),
]
foreach name, program : programs
  test_programs += program
endforeach

# What a GPU must pass, real or emulated. tools/gpu-check runs the same.
gpu_suites = ['cuda', 'tensor', 'autograd', 'ops', 'dist', 'splits', 'nn', 'models', 'losses', 'optim', 'rounds', 'datasets', 'training']
on_gpu = waiting + {'WEFT_TEST_DEVICE': 'cuda'}
if has_cuda
  cards = find_program('nvidia-smi', required: false)
  foreach name : cards.found() and run_command(cards, '-L', check: false).stdout().contains('GPU 0') ? gpu_suites : []
    test(name + '-gpu', programs[name], env: on_gpu, suite: 'gpu', depends: [kernels, cuda_backend, weft_command], timeout: 900)
  endforeach
  subdir('emulated')
endif
subdir('core_only')
alias_target('test-programs', test_programs)
