command_sources = files(
  'cli/commands.cpp',
  'cli/config_file.cpp',
  'cli/embed_command.cpp',
  'cli/eval_command.cpp',
  'cli/export_command.cpp',
  'cli/fit_command.cpp',
  'cli/flags.cpp',
  'cli/foreign_options.cpp',
  'cli/main.cpp',
  'cli/parser.cpp',
  'cli/predict_command.cpp',
  'cli/ranks.cpp',
  'cli/similar_command.cpp',
)

weft_command = executable(
  'weft', command_sources,
  dependencies: [weft_dep, cli11, fmt, toml],
  override_options: ['optimization=1'] + as_one_unit,  # it does no arithmetic, and CLI11 is slow to optimise
  build_rpath: meson.project_build_root(),  # $ORIGIN needs /proc, which a chroot may lack
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir') + ':' + get_option('prefix') / get_option('libdir'),
)
