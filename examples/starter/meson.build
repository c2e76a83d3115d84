project('starter', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=release'])

# An installed weft, or else the one that subprojects/weft.wrap names.
executable('starter', 'main.cpp', dependencies: dependency('weft', version: '>=0.4'))
