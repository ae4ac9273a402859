image: localhost/crishim:0.0.1
mode: observe
atOnce: 1
startupTaint: example.com/no-crishim
podMonitor: {enabled: true, interval: 2s}
prometheusRule: {enabled: true}
controller: {nodeSelector: {pool: steady}}
