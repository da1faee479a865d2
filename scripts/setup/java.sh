source scripts/toolchains/java.sh
need_java
