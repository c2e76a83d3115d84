public_headers += [
  'training/evaluation.h',
  'training/trainer.h',
]

sources += files(
  'evaluation.cpp',
  'progress.cpp',
  'recipe.cpp',
  'run.cpp',
  'run_folder.cpp',
  'scores.cpp',
  'trainer.cpp',
)
