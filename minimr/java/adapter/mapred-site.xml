<?xml version="1.0"?>
<configuration>
  <property><name>mapreduce.framework.name</name><value>yarn</value></property>
  <!-- The master delays each status reply until the job ends or 250 ms pass. -->
  <property><name>mapreduce.client.completion.pollinterval</name><value>1</value></property>
  <property><name>mapreduce.client.progressmonitor.pollinterval</name><value>1</value></property>
  <!-- List each jar of -libjars as a cache file of its own. -->
  <property><name>mapreduce.client.libjars.wildcard</name><value>false</value></property>
  <property><name>mapreduce.task.progress-report.interval</name><value>200</value></property>
</configuration>
