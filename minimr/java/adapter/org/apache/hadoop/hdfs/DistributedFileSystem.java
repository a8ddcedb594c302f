package org.apache.hadoop.hdfs;

/**
 * Shadows the HDFS client, so that a program that sets `fs.hdfs.impl` to this name, or casts to
 * this class, uses the store too.
 */
public class DistributedFileSystem extends minimr.StoreFileSystem {}
