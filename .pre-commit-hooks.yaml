- id: priority-lint
  name: kubectl priority lint
  description: Checks PriorityClasses, priority policies and the workloads that use them.
  language: script
  entry: tools/lint-hook.sh
  # Some rules span files, so it reads whole folders and not only the files that changed.
  args: [.]
  pass_filenames: false
  files: \.(ya?ml|json)$
