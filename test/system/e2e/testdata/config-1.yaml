# Every setting, and every key of every kind of processor.
name: old
prefix: wait
subjects: ["orders.>", "mail.>"]
allow_targets: ["orders.>", "mail.>"]
sources:
  - {stream: EVENTS, filter: later.a.>, target: orders.a.>, delay: 15m, id_header: Order-Id, start: first}
  - EVENTS:later.b=orders.b
partitions: 4
replicas: 1
instance_count: 1
mapping: modulo
history: 2h
retry_for: 3h
trim_after: 4m
index_limit: 64MiB
processors:
  - {name: filter, subjects: ["orders.>"], on_error: pass, filter: body.env != "test"}
  - {name: headers, headers: {set: {Region: eu}, remove: [Secret], compute: {Was: subject}}}
  - {name: route, subjects: [orders.old], route: {to: orders.new}}
  - {name: computed, subjects: [orders.any], route: {compute: '"orders." + body.kind'}}
  - {name: partition, subjects: [orders.job], partition: {count: 12, key: body.customer, position: 2}}
  - name: defer
    subjects: ["mail.>"]
    defer:
      zone: Europe/Berlin
      zone_from: body.zone
      hours: 08:00-18:00
      quiet: 12:00-13:00
      days: [mon, tue, wed]
      except: [2110-12-25]
      unless: body.urgent == true
  - {name: rate, subjects: ["mail.>"], rate_limit: {rate: 10/s, burst: 5, key: body.to}}
  - {name: kv, subjects: ["mail.>"], on_error: retry, kv: {bucket: OLD_CANCEL, key: body.to, keep: "!exists"}}
  - {name: request, subjects: ["mail.>"], on_error: dead, timeout: 2s, request: {subject: check.mail, concurrency: 8}}
