project(
  'weft', 'cpp',
  version: '0.5.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'b_ndebug=if-release', 'warning_level=3',
                    'pkgconfig.relocatable=true'],
)
cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'gcc'  # it compiles a tenth faster if it collects no garbage below 512 MiB
  add_project_arguments('--param=ggc-min-heapsize=524288', language: 'cpp')
endif

# Most of a small file's time goes into its headers, so a unity build takes a third as long.
as_one_unit = get_option('unity_build') ? ['unity=on', 'unity_size=100'] : []

cli11 = dependency('CLI11', include_type: 'system')
eigen = dependency('eigen3', version: '>=3.4', include_type: 'system')
fmt = dependency('fmt', version: '>=9', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
toml = dependency('tomlplusplus', version: '>=3.3', include_type: 'system')
rapidjson = dependency('RapidJSON', include_type: 'system')  # for its Unicode decoders
zlib = dependency('zlib')
jpeg = dependency('libjpeg', version: '>=2')  # libjpeg-turbo, which decodes parts of an image
png = dependency('libpng', version: '>=1.6.32', include_type: 'system')
lcms = dependency('lcms2')
openmp = dependency('openmp')
threads = dependency('threads')
dl = cpp.find_library('dl', required: false)
# Neither of these has a pkg-config file.
gloo = cpp.find_library('gloo', has_headers: ['gloo/context.h'])
onednn = cpp.find_library('dnnl', has_headers: ['oneapi/dnnl/dnnl.hpp'],
                          required: get_option('onednn').disabled() ? get_option('onednn') : false)
if get_option('onednn').enabled() and not onednn.found()
  error('oneDNN was not found; install it (libdnnl-dev on Debian), give its folders in CXXFLAGS and LDFLAGS, or set -Donednn=disabled')
endif

onnx_proto = cpp.find_library('onnx_proto', has_headers: ['onnx/onnx-ml.pb.h'], required: get_option('onnx'))

# Each of these adds a feature that weft can do without. `weft doctor` shows which were found.
crypto = dependency('libcrypto', version: '>=3', required: get_option('curl'))  # for the checksums of downloads
optional = {
  'curl': crypto.found() ? dependency('libcurl', version: '>=7.85', required: get_option('curl')) : crypto,
  'onnx': dependency('protobuf', required: get_option('onnx').require(onnx_proto.found())),
  'webp': dependency('libwebpdemux', required: get_option('webp')),
  'tiff': dependency('libtiff-4', version: '>=4.5', required: get_option('tiff')),
  'heif': dependency('libheif', version: '>=1.15', required: get_option('heif')),
}
purposes = {'curl': 'hf:// downloads', 'onnx': 'ONNX export', 'webp': 'WebP', 'tiff': 'TIFF', 'heif': 'HEIC'}
optional_config = configuration_data()
optional_libraries = [crypto.partial_dependency(compile_args: true, includes: true)]
optional_libraries += optional['onnx'].found() ? [onnx_proto] : []
optional_summary = []
foreach name, library : optional
  optional_config.set('WEFT_HAS_' + name.to_upper(), library.found().to_string())
  # The C libraries are opened on first use, so only their headers are needed.
  optional_libraries += name == 'onnx' ? library : library.partial_dependency(compile_args: true, includes: true)
  optional_summary += library.found() ? '@0@ (@1@ @2@)'.format(purposes[name], library.name(), library.version()) \
                                      : 'no ' + purposes[name]
endforeach
optional_config.set_quoted('WEFT_OPTIONAL_LIBRARIES', ', '.join(optional_summary))
configure_file(output: 'optional_libraries.h', configuration: optional_config)

# A folder includes only from those before it; tools/check-layers holds it to that.
sources = []
light_sources = {}  # these loop over no pixels or weights; each entry is compiled as one unit
optional_sources = []  # these use the optional libraries, if they were found
subdir('tensor')
subdir('autograd')
subdir('dist')
subdir('nn')
subdir('losses')
subdir('optim')
subdir('io')
subdir('inspect')
subdir('datasets')
subdir('training')

# The public headers are those that weft.h includes, as <weft/folder/name.h>, and one that needs Eigen.
public_headers = ['weft.h', 'autograd/eigen.h']
foreach line : import('fs').read('weft.h').split('\n')
  public_headers += line.startswith('#include <weft/') ? line.substring(15, -1) : []
endforeach
run_command('tools/mirror-headers', meson.current_source_dir(), meson.current_build_dir() / 'weft',
            public_headers, check: true)
install_headers(public_headers, subdir: 'weft', preserve_path: true)
includes = include_directories('.')

config = configuration_data()
config.set_quoted('WEFT_VERSION', meson.project_version())
config.set('WEFT_HAS_ONEDNN', onednn.found().to_string())
config.set_quoted('WEFT_BUILD', '@0@, @1@ @2@, @3@ oneDNN, @5@ CUDA, sanitizers: @4@'.format(
  get_option('buildtype'), cpp.get_id(), cpp.version(), onednn.found() ? 'with' : 'without',
  get_option('b_sanitize'), has_cuda ? 'with' : 'without'))
gloo_version = []
foreach part : ['MAJOR', 'MINOR', 'PATCH']
  gloo_version += cpp.get_define('GLOO_VERSION_' + part, prefix: '#include <gloo/config.h>')
endforeach
config.set_quoted('WEFT_LIBRARIES', 'Gloo @0@, fmt @1@, nlohmann-json @2@, zlib @3@, CLI11 @4@, toml++ @8@, libjpeg-turbo @5@, libpng @6@, Little CMS @7@'.format(
  '.'.join(gloo_version), fmt.version(), json.version(), zlib.version(), cli11.version(),
  jpeg.version(), png.version(), lcms.version(), toml.version()))
configure_file(output: 'config.h', configuration: config)

# line_in_program knows weft's files by their paths from the build folder. A unit includes them by
# absolute paths, which older versions of Meson lead through that folder.
to_sources = run_command('realpath', '--no-symlinks', '--relative-to', meson.global_build_root(),
                         meson.project_source_root(), check: true).stdout().strip()
relative_names = ['-fmacro-prefix-map=@0@/=@1@/'.format(meson.project_source_root(), to_sources),
                  '-fmacro-prefix-map=@0@/@1@/=@1@/'.format(meson.global_build_root(), to_sources)]
library_options = {
  'include_directories': includes,
  'implicit_include_directories': false,
  'pic': true,
  'build_by_default': false,
  'cpp_args': ['-fno-semantic-interposition', relative_names],
  'gnu_symbol_visibility': 'inlineshidden',  # but for what WEFT_API marks
  'dependencies': [dl, eigen, fmt, gloo, jpeg, json, lcms, png, rapidjson, threads, zlib],
}
# Optimising these fully would only slow the build.
lightly = get_option('optimization') in ['2', '3'] ? ['optimization=1'] : []
all_libraries = library_options['dependencies'] + optional_libraries
parts = [
  static_library('weft-heavy', sources, kwargs: library_options),
  static_library('weft-optional', optional_sources, override_options: lightly,
                 kwargs: library_options + {'dependencies': all_libraries}),
]
foreach name, unit : light_sources
  parts += static_library('weft-' + name, unit, override_options: lightly + as_one_unit, kwargs: library_options)
endforeach
objects = []
foreach part : parts
  objects += part.extract_all_objects(recursive: false)
endforeach

libweft = shared_library(
  'weft',
  objects: objects,
  dependencies: all_libraries,
  link_args: '-Wl,-Bsymbolic-functions',
  version: meson.project_version(),
  soversion: '0.5',  # classes change size between releases, so programs must be linked again
  install: true,
)

# A backend is linked to no library of weft's, but finds its symbols in the one that loads it.
kernels = []
kernels_for_here = []
foreach name, set : instruction_sets
  kernels += shared_module(
    'weft-cpu-' + name, kernel_sources, set.get('sources', []),
    include_directories: includes,
    implicit_include_directories: false,
    cpp_args: [kernel_flags, set.get('flags', []), '-DWEFT_ISA="@0@"'.format(name)],
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,--version-script=' + kernel_exports,
    link_depends: kernel_exports,
    dependencies: [eigen, fmt, onednn, openmp],
    install: true,
  )
  if name == native_set
    kernels_for_here += kernels[-1]
  endif
endforeach

# It is loaded only where there is a driver, so nothing else needs NVIDIA's libraries.
cuda_backend = []
if has_cuda
  cuda_backend = shared_module(
    'weft-cuda', cuda_sources, compile_kernels.process(cuda_kernels),
    include_directories: [includes, cuda_includes],
    implicit_include_directories: false,
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,--version-script=' + kernel_exports,
    link_depends: kernel_exports,
    dependencies: [cuda_libraries, fmt, threads],
    build_rpath: ':'.join(cuda_run_path),
    install_rpath: ':'.join(cuda_run_path),
    install: true,
  )
endif

weft_dep = declare_dependency(link_with: libweft, include_directories: includes)
meson.override_dependency('weft', weft_dep)
# The run path lets a user's program start with nothing set, installed or from the build folder.
import('pkgconfig').generate(
  libweft,
  description: 'Deep learning in C++, with one gradient however the work is split',
  libraries: '-Wl,-rpath,${runpath}',
  variables: {'runpath': '${libdir}'},
  uninstalled_variables: {'runpath': '${prefix}'},
)

# Installed files find each other by relative paths, so that the tree can be moved.
up_from_libraries = '.'
foreach _ : get_option('libdir').split('/')
  up_from_libraries = up_from_libraries / '..'
endforeach

subdir('tools')
subdir('packaging')
examples = []
if get_option('extras') and not meson.is_subproject()
  subdir('examples')
  subdir('lessons')
  subdir('bench')
  subdir('tests')
elif get_option('tests').enabled()
  error('the tests run the examples and the lessons, so they need -Dextras=true, and no subproject')
endif

alias_target('command', weft_command, kernels)
alias_target('for-this-cpu', weft_command, kernels_for_here, examples)
