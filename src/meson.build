# Each layer calls only those before it. Only the ring backend gets liburing.
layer_sources = {
  'base': ['alloc', 'error', 'fork', 'process_hook', 'recursive_lock', 'settings', 'utf8'],
  'time': ['clock', 'simulation', 'timer', 'wheel'],
  'backend': ['epoll', 'registry', 'sandbox', 'shuffle'],
  'observe': [
    'counters', 'describe', 'disk', 'event', 'observe', 'output', 'stats', 'trace_file',
    'live', 'report', 'report_text', 'segment', 'recorder', 'recorder_intervals', 'recorder_spans',
  ],
  'thread': [
    'affinity', 'async', 'blocked', 'hand_off', 'held_jobs', 'job', 'mailbox', 'pool', 'pool_counts',
    'quiet',
  ],
  'fd': [
    'read_ahead', 'simulated_files', 'simulated_ready', 'simulated_sockets', 'socket_buffer', 'table',
    'watcher', 'write_behind',
  ],
  'fs': [
    'facts', 'inline', 'inline_path', 'inline_read', 'mounts', 'page_cache', 'position', 'survey',
    'trust',
  ],
  'op': [
    'api',
    'chain',
    'channel',
    'connect_host',
    'deadline',
    'fd_ops',
    'file',
    'file_job',
    'file_route',
    'listen',
    'lookup',
    'multishot',
    'op',
    'queue',
    'registered',
    'relay',
    'resolve',
    'send_datagrams',
    'send_merge',
    'sendfile',
    'signal',
    'socket_calls',
    'splice',
    'stream',
    'stream_calls',
    'transfer',
    'types',
    'udp',
    'udp_recv',
    'udp_send',
    'zero_copy',
  ],
  'loop': [
    'arrange', 'backend', 'embed', 'hook', 'invariants', 'loop', 'poll_phase', 'run', 'simulated_poll',
  ],
}
ring_sources = [
  'backend', 'buffers', 'closed', 'queue', 'registered', 'request', 'send_batch', 'setup',
  'teardown', 'types', 'watch', 'workers',
]

core_sources = []
foreach layer, names : layer_sources
  foreach name : names
    core_sources += layer / name + '.c'
  endforeach
endforeach
is_debug_build = get_option('buildtype') == 'debug' or get_option('b_sanitize') != 'none'
core_objects = static_library('gyre-core', core_sources,
  c_args: is_debug_build ? '-DCHECKS_INVARIANTS=1' : [],
  include_directories: public_include,
  gnu_symbol_visibility: 'hidden',
)

ring_files = []
foreach name : ring_sources
  ring_files += 'backend/io_uring' / name + '.c'
endforeach
ring_objects = static_library('gyre-ring', ring_files,
  include_directories: [public_include, include_directories('backend')],
  dependencies: liburing,
  gnu_symbol_visibility: 'hidden',
)

core_parts = [core_objects, ring_objects]
core_link_deps = [threads, dl, liburing.partial_dependency(link_args: true, links: true)]
