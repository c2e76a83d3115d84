foreach name : ['kernels', 'loader', 'step']
  executable(name, name + '.cpp', dependencies: weft_dep)
endforeach
