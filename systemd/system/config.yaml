store: /var/lib/earwitness/speakers.db
keys: /var/lib/earwitness/keys
publish: ipc:///run/earwitness/events
control: ipc:///run/earwitness/control
sources:
  - {type: rtp, listen: "127.0.0.1:4000"}
