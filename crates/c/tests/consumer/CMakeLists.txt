# A user's project. `cargo xtask c test` copies it out of the checkout, with the C++ example.

cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Werror -pedantic)

find_package(tensorbits 0.1 REQUIRED)

add_executable(calls calls.c)
target_link_libraries(calls tensorbits::static)

add_executable(kernel_test kernel_test.cpp)
target_link_libraries(kernel_test tensorbits::tensorbits)
