cmake_minimum_required(VERSION 3.20)
project(keyhole_bringup NONE)
find_package(ament_cmake REQUIRED)

get_filename_component(root "${PROJECT_SOURCE_DIR}/../.." ABSOLUTE)
install(DIRECTORY "${root}/launch" "${root}/config" "${root}/urdf" "${root}/rviz"
  DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(keyhole "${root}/test" TIMEOUT 1500 WORKING_DIRECTORY "${root}")
endif()
ament_package()
