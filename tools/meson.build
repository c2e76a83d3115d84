weft_command = executable(
  'weft', 'commands.cpp', 'config_file.cpp', 'doctor.cpp', 'flags.cpp', 'main.cpp',
  dependencies: [weft_dep, cli11, fmt, toml],
  override_options: ['optimization=1'],  # it does no arithmetic, and CLI11 is slow to optimise
  build_rpath: meson.project_build_root(),  # $ORIGIN needs /proc, which a chroot may lack
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir') + ':' + get_option('prefix') / get_option('libdir'),
)
