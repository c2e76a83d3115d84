executable('step', 'step.cpp', dependencies: weft_dep)
