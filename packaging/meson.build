package = {'version': meson.project_version(), 'headers_from_libraries': up_from_libraries / get_option('includedir')}
foreach name : ['weft-config.cmake', 'weft-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: package, format: 'cmake@',
                 install_dir: get_option('libdir') / 'cmake/weft')
endforeach
install_data('completion.bash', rename: 'weft', install_dir: get_option('datadir') / 'bash-completion/completions')
