cmake_minimum_required(VERSION 3.22)
project(keyrow_example LANGUAGES CXX)

find_package(keyrow REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE keyrow::keyrow)

find_package(Threads REQUIRED)
add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE keyrow::keyrow Threads::Threads)

add_executable(predict predict.cpp)
target_link_libraries(predict PRIVATE keyrow::keyrow)
