cmake_minimum_required(VERSION 3.20)
project(keyhole_bringup NONE)
find_package(ament_cmake REQUIRED)

get_filename_component(root "${PROJECT_SOURCE_DIR}/../.." ABSOLUTE)
install(DIRECTORY "${root}/launch" "${root}/config" "${root}/urdf" "${root}/rviz"
  DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

# `ros2 launch` runs the launch files in the system's Python, which must find what was installed in the venv.
execute_process(
  COMMAND "${Python3_EXECUTABLE}" -c "import sys, sysconfig; sys.prefix == sys.base_prefix or print(sysconfig.get_path('platlib'))"
  OUTPUT_VARIABLE venv_packages OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(venv_packages)
  ament_environment_hooks("${PROJECT_SOURCE_DIR}/venv.dsv.in")
endif()

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(keyhole "${root}/test" TIMEOUT 3600 WORKING_DIRECTORY "${root}")
endif()
ament_package()
