examples = []
foreach name : ['barlow_twins', 'fit']
  examples += executable(name, name + '.cpp', dependencies: weft_dep)
endforeach
