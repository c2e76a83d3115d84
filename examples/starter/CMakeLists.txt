cmake_minimum_required(VERSION 3.16)
project(starter CXX)

find_package(weft 0.4 REQUIRED)
add_executable(starter main.cpp)
target_link_libraries(starter PRIVATE weft::weft)
