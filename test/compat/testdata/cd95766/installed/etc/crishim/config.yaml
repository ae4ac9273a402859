mode: enforce
grace:
  namespaces:
    ci: 4s
