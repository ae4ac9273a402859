# A deadline that crishim granted itself must outlast its crash.
grace: 9999999999
containers:
  - {name: app, drain: -1s}
events:
  - {at: 1s, what: evict}
  - {at: 4s, what: crash, for: 1.3s}
