# A first delete also shortens a deadline that no caller gave.
grace: 9999999999
watch: true
containers:
  - {name: app, drain: -1s}
events:
  - {at: 1s, what: evict}
  - {at: 5s, what: delete-with, seconds: 2}
