rosbag2_bagfile_information:
  version: 9
  storage_identifier: mcap
  starting_time: {nanoseconds_since_epoch: 1798907694322352172}
  duration: {nanoseconds: 1806790952}
  message_count: 272
  topics_with_message_count:
  - topic_metadata:
      name: /left/measured_js
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_a13ee3a330e346c9d87b5aa18d24e11690752bd33a0350f11c5882bc9179260e
    message_count: 69
  - topic_metadata:
      name: /left/jaw/measured_js
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_a13ee3a330e346c9d87b5aa18d24e11690752bd33a0350f11c5882bc9179260e
    message_count: 68
  - topic_metadata:
      name: /left/guarded/status
      type: keyhole_msgs/msg/GuardStatus
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_0368a59e7b6c263078dbe2abaf7eeb7179cb856b833b6686bb4d9d9b80e360dc
    message_count: 57
  - topic_metadata:
      name: /left/guarded/servo_tip
      type: geometry_msgs/msg/PointStamped
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_4c0296af86e01e562e9e0405d138a01537247580076c58ea38d7923ac1045897
    message_count: 51
  - topic_metadata:
      name: /left/guarded/servo_cp
      type: geometry_msgs/msg/PoseStamped
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_10f3786d7d40fd2b54367835614bff85d4ad3b5dab62bf8bca0cc232d73b4cd8
    message_count: 0
  - topic_metadata:
      name: /left/guarded/servo_cv
      type: geometry_msgs/msg/TwistStamped
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_5f0fcd4f81d5d06ad9b4c4c63e3ea51b82d6ae4d0558f1d475229b1121db6f64
    message_count: 0
  - topic_metadata:
      name: /left/guarded/jaw/servo_jp
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_a13ee3a330e346c9d87b5aa18d24e11690752bd33a0350f11c5882bc9179260e
    message_count: 0
  - topic_metadata:
      name: /tf
      type: tf2_msgs/msg/TFMessage
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087
    message_count: 18
  - topic_metadata:
      name: /tf_static
      type: tf2_msgs/msg/TFMessage
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: transient_local
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087
    message_count: 1
  - topic_metadata:
      name: /robot_description
      type: std_msgs/msg/String
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: transient_local
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18
    message_count: 1
  - topic_metadata:
      name: /markers
      type: visualization_msgs/msg/MarkerArray
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: transient_local
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_86cb8800b6fb05b5eff1abd7a56f62a5641d3ae9a1c29e78e67e704f1d067dcf
    message_count: 1
  - topic_metadata:
      name: /diagnostics
      type: diagnostic_msgs/msg/DiagnosticArray
      serialization_format: cdr
      offered_qos_profiles:
      - history: keep_last
        depth: 100
        reliability: reliable
        durability: volatile
        deadline: {sec: 9223372036, nsec: 854775807}
        lifespan: {sec: 9223372036, nsec: 854775807}
        liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
        liveliness: automatic
        avoid_ros_namespace_conventions: false
      type_description_hash: 
        RIHS01_5a8a36efb05fb25070fa0fb3810290c0e6cd4862b54a8fb975a1ee8dc55a333e
    message_count: 6
  compression_format: ''
  compression_mode: ''
  relative_file_paths: [bag_0.mcap]
  files:
  - path: bag_0.mcap
    starting_time: {nanoseconds_since_epoch: 1798907694322352172}
    duration: {nanoseconds: 1806790952}
    message_count: 272
  custom_data: null
  ros_distro: jazzy
