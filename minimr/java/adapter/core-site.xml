<?xml version="1.0"?>
<configuration>
  <property><name>fs.defaultFS</name><value>hdfs://${minimr.address}</value></property>
  <property><name>fs.file.impl</name><value>minimr.PortableFileSystem</value></property>
  <property><name>fs.AbstractFileSystem.hdfs.impl</name><value>minimr.FileContextStore</value></property>
  <property><name>io.file.buffer.size</name><value>65536</value></property>
  <property><name>hadoop.tmp.dir</name><value>${java.io.tmpdir}</value></property>
</configuration>
