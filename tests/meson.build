# doctest is one header, with no pkg-config file. Meson remembers that a header was missing even
# after it is installed, so a build that asks for the tests does not look first.
wanted = get_option('tests')
if wanted.disabled() or (wanted.auto() and not cpp.has_header('doctest/doctest.h'))
  subdir_done()
endif

# A suite is a folder. Its files, FOLDER/NAME_test.cpp, are linked into the program test-FOLDER.
suites = {
  'tensor': ['array', 'kernels', 'layouts', 'products', 'random', 'threads'],
  'autograd': ['edges', 'engine', 'errors', 'exchange', 'extending', 'forward_mode', 'indexing', 'linalg', 'ops', 'precision', 'recompute', 'slices',
               'traps', 'unary'],
  'dist': ['calls', 'collectives', 'disagreement', 'elastic/faults', 'failure', 'forward_mode', 'global', 'global_property', 'layers',
           'memory', 'own_rows', 'promise', 'proof', 'property', 'sharded_state', 'shards', 'transports', 'two_groups'],
  'nn': ['batch_norm', 'fused', 'layers', 'models', 'module', 'sequences', 'trace'],
  'losses': ['losses', 'ssl'],
  'optim': ['editing', 'layerwise', 'lbfgs', 'optim', 'rounds', 'state'],
  'io': ['checkpoint', 'foreign', 'hub', 'onnx', 'safetensors'],
  'inspect': ['explain', 'lessons', 'recorder', 'viewer'],
  'datasets': ['augmentation', 'collection', 'dataset', 'formats', 'images', 'loader', 'masks', 'precision'],
  'training': ['classify', 'distil', 'methods', 'pretrained', 'report', 'resume', 'similar', 'training'],
  'tools': ['best', 'connection', 'defaults',
            'distil', 'docs', 'elastic', 'examples', 'export', 'fit', 'images', 'inputs', 'late_name',
            'machines', 'methods', 'outputs', 'published', 'recipes', 'resume', 'run', 'setup', 'threads', 'train', 'verify',
            'weights'],
  'examples': ['models'],
  'compatibility': ['names', 'stored'],
  'fuzz': ['parsers'],
}
cpu_suites = suites.keys()
suites += {'core_only': ['twins']}
if has_cuda
  suites += {'cuda': ['convolutions', 'device', 'graph', 'kernels', 'optimizer_kernels', 'sort_kernels', 'train']}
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
    # That check needs the type information of internal classes, which the library does not export.
    sanitize.contains('undefined') ? ['-fno-sanitize=vptr'] : [],
  ],
  'override_options': ['optimization=0'] + as_one_unit,  # the work is in the library, and these compile faster
  'implicit_include_directories': false,
  'build_by_default': false,
}
support = static_library('support', 'support/main.cpp', 'support/pictures.cpp', 'support/support.cpp', kwargs: test_options)

# The tests of io/ read ONNX files back, and run ONNX's checker on them.
onnx_libraries = optional['onnx'].found() ? [cpp.find_library('onnx'), onnx_proto, optional['onnx']] : []

programs = {}
foreach folder, stems : suites
  test_sources = folder == 'fuzz' ? ['fuzz/parsers.cpp', '../tools/cli/config_file.cpp'] : []
  foreach stem : stems
    test_sources += folder / stem + '_test.cpp'
  endforeach
  libraries = test_options['dependencies'] + {'io': onnx_libraries, 'examples': [pcre2]}.get(folder, [])
  programs += {folder: executable('test-' + folder, test_sources, link_with: support,
                                  kwargs: test_options + {'dependencies': libraries})}
endforeach

# The programs that a suite starts, which `meson test` must build too.
victim = executable('victim', 'dist/elastic/victim.cpp', export_dynamic: true, kwargs: test_options)
trainee = executable('trainee', 'tools/trainee.cpp', kwargs: test_options)
started_by = {
  'dist': [weft_command, victim],
  'inspect': [weft_command, lessons],
  'tools': [weft_command, examples, trainee],
  'compatibility': [weft_command],
  'cuda': [weft_command],
}

# A configuration runs the suites and files in `tests`, but for the files in `except`. Tests run in
# parallel, so their threads must not spin. Only those that ask for a GPU may see one.
no_spinning = {'OMP_WAIT_POLICY': 'passive'}
on_cpu = no_spinning + {'CUDA_VISIBLE_DEVICES': ''}
on_gpu = no_spinning + {'WEFT_TEST_DEVICE': 'cuda'}
host_only = ['datasets/collection', 'datasets/formats', 'datasets/images', 'dist/elastic/faults']
configurations = {'cpu': {'tests': cpu_suites, 'env': on_cpu}}

# The tests that reach the kernels also run on those that this machine would not choose.
kernel_tests = {
  'tests': ['tensor', 'autograd/linalg', 'autograd/ops', 'autograd/unary', 'nn', 'losses', 'optim', 'datasets'],
  'except': host_only + ['nn/models', 'optim/rounds'],
}
configurations += {'eigen': kernel_tests + {'env': on_cpu + {'WEFT_CPU_ENGINE': 'eigen', 'WEFT_EXPECT_KERNELS': 'by Eigen'}}}
if onednn.found()
  configurations += {'onednn': kernel_tests + {'env': on_cpu + {'WEFT_CPU_ENGINE': 'onednn', 'WEFT_EXPECT_KERNELS': 'by oneDNN'}}}
endif
if host_machine.cpu_family() == 'x86_64'
  configurations += {'baseline': kernel_tests + {
    'env': on_cpu + {'WEFT_CPU_ISA': 'baseline', 'WEFT_EXPECT_KERNELS': 'baseline'},
    'backends': kernels,
  }}
endif

# A backend with only the required entries, loaded in place of the CUDA one.
core_only = shared_module('weft-core-only', 'core_only/backend.cpp', include_directories: includes,
                          implicit_include_directories: false, build_by_default: false)
configurations += {'core': {
  'tests': ['core_only', 'autograd/linalg', 'examples', 'autograd/ops', 'autograd/precision', 'autograd/recompute', 'dist/layers', 'nn', 'losses', 'optim', 'io/onnx', 'datasets'],
  'except': host_only + ['optim/rounds'],
  'env': on_gpu + {'CUDA_VISIBLE_DEVICES': '0', 'WEFT_CUDA_LIBRARY': core_only.full_path()},
  'backends': core_only,
}}

# What a GPU must pass, real or emulated. tools/gpu-check runs the same.
gpu_tests = {
  'tests': ['cuda', 'tensor', 'autograd', 'dist', 'nn', 'losses', 'optim', 'datasets', 'training'],
  'except': host_only,
}
if has_cuda
  cards = find_program('nvidia-smi', required: false)
  if cards.found() and run_command(cards, '-L', check: false).stdout().contains('GPU 0')
    configurations += {'gpu': gpu_tests + {'env': on_gpu, 'backends': cuda_backend}}
  endif
  subdir('emulated')
endif

# Each file is one test for Meson in each of its configurations, as in dist/shards or dist/shards-gpu.
file_names = []
foreach folder, stems : suites
  foreach stem : stems
    name = folder / stem
    file_names += name
    foreach label, configuration : configurations
      if (folder in configuration['tests'] or name in configuration['tests']) and name not in configuration.get('except', [])
        test(label == 'cpu' ? name : name + '-' + label, programs[folder],
             args: '--source-file=*tests/' + name + '_test.cpp',
             env: configuration['env'],
             suite: [folder, label],
             depends: [kernels_for_here, configuration.get('backends', []), started_by.get(folder, [])],
             timeout: configuration.get('timeout', 900))
      endif
    endforeach
  endforeach
endforeach

# No case may be left out unnoticed, through a file that is not listed or a name that has changed.
with_cases = run_command('grep', '-rl', '--include=*.cpp', '--include=*.h', '^TEST_CASE', meson.current_source_dir(), check: true)
foreach path : with_cases.stdout().replace(meson.current_source_dir() + '/', '').split()
  folder = path.split('/')[0]
  lacks_cuda = folder in ['cuda', 'emulated'] and folder not in suites
  assert(lacks_cuda or path.replace('_test.cpp', '') in file_names,
         'tests/@0@ has test cases, so it must be called NAME_test.cpp and be listed in `suites`'.format(path))
endforeach
foreach label, configuration : configurations
  foreach name : configuration['tests'] + configuration.get('except', [])
    assert(name in suites or name in file_names, 'the configuration @0@ names @1@, which is not in `suites`'.format(label, name))
  endforeach
endforeach

# A user's program, so it links against libweft itself, and keeps the functions that never run.
every_name = executable(
  'every-name', 'compatibility/every_name.cpp', 'compatibility/use_autograd.cpp', 'compatibility/use_linalg.cpp',
  'compatibility/use_ops.cpp',
  'compatibility/use_nn.cpp',
  'compatibility/use_classify.cpp', 'compatibility/use_optim.cpp', 'compatibility/use_training.cpp',
  dependencies: [weft_dep, eigen], export_dynamic: true, override_options: ['optimization=0'] + as_one_unit,
  build_by_default: false, cpp_args: '-Wno-unused-result',
)
test('compatibility/every_name', every_name, env: on_cpu, suite: ['compatibility', 'cpu'], depends: kernels_for_here)

test_programs = [
  core_only,
  victim,
  trainee,
  every_name,
  executable('make-stored-parts', 'compatibility/make_stored.cpp', dependencies: weft_dep, build_by_default: false),
  static_library('fuzzer', 'fuzz/fuzzer.cpp', kwargs: test_options),  # so that it is compiled and linted
  executable('logits', 'long/pretrained/logits.cpp', dependencies: weft_dep, build_by_default: false),
  executable('forward', 'long/onnx/forward.cpp', dependencies: weft_dep, build_by_default: false),
  executable('gpt2-outputs', 'long/gpt2/outputs.cpp', dependencies: [weft_dep, json, pcre2], build_by_default: false,
             override_options: ['optimization=0']),
  executable('overlap', 'long/machines/overlap.cpp', dependencies: weft_dep, build_by_default: false),
]
foreach folder, program : programs
  test_programs += program
endforeach
alias_target('test-programs', test_programs)
