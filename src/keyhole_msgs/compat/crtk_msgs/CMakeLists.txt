cmake_minimum_required(VERSION 3.20)
project(crtk_msgs)
include(../interfaces.cmake)
