foreach name : ['barlow_twins', 'classifier', 'diloco', 'fine_tune', 'fit', 'gpt', 'own_data', 'own_method', 'tensor_parallel']
  examples += executable(name, name + '.cpp', dependencies: weft_dep)
endforeach
examples += executable('starter-project', 'starter/main.cpp', dependencies: weft_dep)
